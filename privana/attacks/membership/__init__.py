"""Membership inference: can an attacker tell that one record was in the data?"""
