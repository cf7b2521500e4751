"""The fleet server. docs/fleet-server.md describes it, and `canc_fleet.messages` its routes."""
