"""Rewards from outcomes, and credit from KPIs."""
