"""Share a delayed KPI out among interactions: `linking` finds them, and `attribution` gives each its credit."""
