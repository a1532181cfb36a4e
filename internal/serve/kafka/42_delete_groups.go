package kafka

// DeleteGroups, versions 0 to 3. It deletes cursors and queues too, but no group that has members.

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
)

func deleteGroups(c *call, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	for _, name := range req.Groups {
		err := c.broker.Coordinates(c.ctx, acl.Delete, name)
		if err == nil {
			err = c.broker.DeleteGroup(c.ctx, name)
		}
		if errors.Is(err, fault.WrongGroupKind) {
			err = c.broker.DeleteQueueState(c.ctx, name, "")
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: name, ErrorCode: coordinatorCode(err), ErrorMessage: errorMessage(err)})
	}
}
