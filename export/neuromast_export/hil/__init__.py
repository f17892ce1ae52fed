"""Hardware in the loop: play simulated scenarios to a target, and judge the fixes that return."""
