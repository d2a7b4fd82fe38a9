"""The `foodtail` command: parse, call, print."""
