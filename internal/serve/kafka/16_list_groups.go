package kafka

// ListGroups, versions 0 to 5. It lists the groups, cursors and queues that this node
// coordinates, since clients ask every node. A cursor is of the classic type.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
)

func listGroups(c *call, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(want string) bool { return strings.EqualFold(want, value) })
	}
	list := func(name, protocolType, state, groupType string) {
		if passes(req.StatesFilter, state) && passes(req.TypesFilter, groupType) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{Group: name, ProtocolType: protocolType, GroupState: state, GroupType: groupType})
		}
	}
	groups, groupsErr := c.broker.Groups(c.ctx, broker.GroupQuery{Local: true})
	queues, queuesErr := c.broker.LocalShareGroups(c.ctx)
	if resp.ErrorCode = coordinatorCode(cmp.Or(groupsErr, queuesErr)); resp.ErrorCode != 0 {
		return
	}
	for _, q := range queues {
		list(q.Name, "share", string(q.Membership.State), "share")
	}
	for _, d := range groups {
		groupType := "classic"
		if d.Consumers {
			groupType = "consumer"
		}
		list(d.Name, d.ProtocolType, string(d.State), groupType)
	}
}
