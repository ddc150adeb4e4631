"""What reaches other users: private details, and what strangers write."""
