package kafka

// ListGroups, versions 0 to 5. It lists the groups and cursors that this node
// coordinates, since clients ask every node. A cursor is of the classic type.

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
)

func listGroups(c *call, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	passes := func(filter []string, value string) bool {
		return len(filter) == 0 || slices.ContainsFunc(filter, func(want string) bool { return strings.EqualFold(want, value) })
	}
	groups, err := c.broker.Groups(c.ctx, broker.GroupQuery{Local: true})
	resp.ErrorCode = coordinatorCode(err)
	for _, d := range groups {
		groupType := "classic"
		if d.Consumers {
			groupType = "consumer"
		}
		if passes(req.StatesFilter, string(d.State)) && passes(req.TypesFilter, groupType) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: d.Name, ProtocolType: d.ProtocolType, GroupState: string(d.State), GroupType: groupType,
			})
		}
	}
}
