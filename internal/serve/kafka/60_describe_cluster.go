package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// DescribeCluster v0-2. There are no separate controllers to describe.

const endpointOfBrokers = 1

func describeCluster(c *call, req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) {
	if req.EndpointType != endpointOfBrokers {
		err := fault.New(fault.WrongEndpoint, "this is a broker's endpoint, and there are no controllers apart from the brokers")
		resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
		return
	}
	endpoints := c.conn.endpoints()
	for _, e := range endpoints {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: int32(e.node), Host: e.host, Port: e.port, Rack: e.rack})
	}
	resp.ClusterID, resp.ControllerID = c.broker.ClusterID(), c.controller(endpoints)
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.clusterRights()
	}
}
