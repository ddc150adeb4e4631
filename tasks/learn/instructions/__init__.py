"""Write corrective instructions by rejection sampling."""
