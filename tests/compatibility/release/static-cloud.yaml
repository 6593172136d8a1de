machines:
  - name: node-1              # the node's name; its provider ID is static://node-1
    internalIPs: [10.0.0.11]
    externalIPs: [203.0.113.11]
    instanceType: r640
    zone: rack-1
    region: basement
    labels: {example.com/gpu: "yes"}
    shutDown: false
loadBalancers:
  pool: [192.0.2.16/28, 192.0.2.100-192.0.2.110]
routes: {table: 254, protocol: 77}    # these are the defaults, so {} will do
