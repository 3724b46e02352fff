"""WebArena: tasks in web apps, through a real browser."""
