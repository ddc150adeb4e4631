"""Sharing by evidence: text reaches another user only where something shows that it is general."""
