"""Random forests: tree growing, leaf lookup and proximities."""
