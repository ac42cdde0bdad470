"""GradBench's JSON protocol: its programs as services, and its logs."""
