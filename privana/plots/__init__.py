"""Pictures of results. Each result's ``plot`` method calls one function here."""
