package kafka

// Heartbeat, versions 0 to 4. It says REBALANCE_IN_PROGRESS while a rebalance
// is being prepared, and succeeds while one is completing.

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/machine/group"
)

func heartbeat(c *call, req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	who := identity(req.MemberID, req.InstanceID, req.Generation)
	resp.ErrorCode = coordinatorCode(c.broker.Heartbeat(c.ctx, &group.HeartbeatRequest{Group: req.Group, Member: who}))
}
