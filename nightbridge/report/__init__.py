"""Reading a run: status, leaderboard, the comparison of the arms and the HTML page. It needs the database alone."""
