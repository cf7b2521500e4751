"""The stage that matches frames against the signatures of known attacks."""
