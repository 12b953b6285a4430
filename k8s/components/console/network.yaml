apiVersion: v1
kind: Service
metadata:
  name: dq-console
spec:
  selector:
    app.kubernetes.io/name: dq-console
  ports:
    - {name: http, port: 9193}
---
# Open only to namespaces with this label, such as your ingress controller's. `kubectl port-forward` needs none.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dq-console
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: dq-console
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - namespaceSelector:
            matchLabels:
              dq-console-access: "true"
