apiVersion: apps/v1
kind: Deployment
metadata:
  name: certificates
spec:
  replicas: 2
  selector:
    matchLabels: { app: certificates }
  template:
    metadata:
      labels: { app: certificates }
    spec:
      serviceAccountName: certificates
      # The policies' timeout for a run, and 40 s to save the state and release the Leases.
      terminationGracePeriodSeconds: 100
      containers:
        - name: controller
          # Your own image of the program.
          image: registry.example.com/certificates:0.1.0
          resources:
            requests: { cpu: 100m, memory: 128Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
