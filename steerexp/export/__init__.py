"""The ways out: a setting on a user's own model, in a checkpoint, or as a control vector."""
