apiVersion: example.com/v1
kind: Certificate
metadata:
  name: web
spec:
  domain: web.example.com
---
# It fails until it has the annotation example.com/challenge=dns, or a domain with no wildcard.
apiVersion: example.com/v1
kind: Certificate
metadata:
  name: wildcard
spec:
  domain: "*.example.com"
