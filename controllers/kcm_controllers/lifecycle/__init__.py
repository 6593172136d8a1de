"""Controllers that remove what has served its purpose."""
