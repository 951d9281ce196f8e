"""The window. Nothing else imports Dear PyGui, glfw or moderngl."""
