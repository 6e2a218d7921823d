"""Notifications: policy, message templates and delivery to channels."""
