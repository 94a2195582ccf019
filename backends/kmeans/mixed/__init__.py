"""The descent that takes every kind of rule, in any mix."""
