"""From a failure to a finding: reduced, confirmed, identified and written up."""
