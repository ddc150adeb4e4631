"""Language models behind one interface, with a call cache and a budget."""
