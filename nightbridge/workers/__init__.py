"""Where trials run: processes on this machine, or actors on a Ray cluster, behind one interface."""
