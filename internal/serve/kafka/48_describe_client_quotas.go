package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// DescribeClientQuotas, v0 and v1, lists none, since there are none. kafka-configs
// asks before it describes a user's credentials, and gives up if it cannot.

func describeClientQuotas(c *call, _ *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse) {
	err := c.broker.Authorize(c.ctx, acl.DescribeConfigs, acl.Cluster)
	resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
	resp.Entries = []kmsg.DescribeClientQuotasResponseEntry{}
}
