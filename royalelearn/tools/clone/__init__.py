"""`clone`: fitting a bot to someone else's play."""
