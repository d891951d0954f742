"""Tables of cells and their renderers, shared by summaries and regression tables."""
