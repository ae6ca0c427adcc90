"""Calling models: endpoints and local weights behind one journaled, limited, budgeted client."""
