"""Records a session, and replays it."""
