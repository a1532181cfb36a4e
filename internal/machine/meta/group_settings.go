package meta

import (
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

// AlterGroup changes a group's own settings, whether or not the group exists. It is safe to send again.
var AlterGroup = define(0x0128, "AlterGroup", alterGroup).since(shard.Rules2)

// GroupSettingsMax bounds the groups that have settings of their own.
const GroupSettingsMax = 10_000

// SourceGroup is the Source of a group's own setting.
const SourceGroup Source = 8

// GroupAlteration changes a group's settings, all or none.
type GroupAlteration struct {
	Group   string   `cbor:"1,keyasint"`
	Changes []Change `cbor:"2,keyasint,omitempty"`
}

func alterGroup(e *edit, req *GroupAlteration) error {
	values := cloneMap(e.GroupSettings[req.Group])
	for _, c := range req.Changes {
		switch _, err := settings.GroupInfo(c.Name); {
		case err != nil:
			return err
		case c.Op == Set:
			values[c.Name] = c.Value
		case c.Op == Unset:
			delete(values, c.Name)
		default:
			return fault.New(fault.InvalidSetting, "%s is not a list, so it can only be set or unset", c.Name)
		}
	}
	values, err := new(settings.Group).Apply(values)
	if err != nil {
		return err
	}
	all := cloneMap(e.GroupSettings) // A View's clones share it.
	if all[req.Group] = values; len(values) == 0 {
		delete(all, req.Group)
	}
	if len(all) > GroupSettingsMax {
		return fault.New(fault.LimitReached, "%d groups have settings of their own, which is the limit; unset those of unused groups", GroupSettingsMax)
	}
	e.GroupSettings = all
	return nil
}
