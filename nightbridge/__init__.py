"""nightbridge"""
