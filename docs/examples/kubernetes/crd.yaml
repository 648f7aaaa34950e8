apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: certificates.example.com
spec:
  group: example.com
  scope: Namespaced
  names: { plural: certificates, singular: certificate, kind: Certificate, shortNames: [cert] }
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [domain]
              properties:
                domain: { type: string }
            status:
              type: object
              properties:
                issuedFor: { type: string }
                error: { type: string }
