"""What the numbered steps share: profiles, and the record of finished work."""
