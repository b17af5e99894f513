"""How much a release leaks on average, and to the worst-case attacker."""
