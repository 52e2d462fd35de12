"""What joins the search to its report: running, racing and the demo. `nightbridge` itself offers these names."""
