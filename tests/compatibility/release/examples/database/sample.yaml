apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-config
data:
  postgresql.conf: |
    max_connections = 50
---
apiVersion: postgres.example.com/v1
kind: Database
metadata:
  name: shop
spec:
  image: postgres:17
  storage: {size: 1Gi}
  configMap: shop-config
  backup: {enabled: true}
