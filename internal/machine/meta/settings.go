package meta

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/shard"
)

// The commands on settings. Each is safe to send again.
var (
	// AlterTopic changes a topic's overrides.
	AlterTopic = define(0x0120, "AlterTopic", alterTopic)
	// AlterDefaults changes the LiveDefaults. It ignores the request's ID. A shared setting needs shard.Rules2.
	AlterDefaults = define(0x0121, "AlterDefaults", alterDefaults)
	// SetNodeDefaults replaces the NodeDefaults.
	SetNodeDefaults = define(0x0122, "SetNodeDefaults", func(e *edit, values *settings.Values) error {
		if err := e.checkChanges(Changes(*values)); err != nil && e.rules < shard.Rules2 {
			return err
		}
		return e.setDefaults(*values, e.LiveDefaults)
	})
	// SwapNodeDefaults is SetNodeDefaults, but fails with fault.Busy if they have changed since they were read.
	SwapNodeDefaults = define(0x0123, "SwapNodeDefaults", func(e *edit, req *DefaultsSwap) error {
		if !maps.Equal(e.NodeDefaults, req.From) {
			return fault.New(fault.Busy, "another node has changed the defaults; try again")
		}
		return e.setDefaults(req.To, e.LiveDefaults)
	}).since(shard.Rules2)
)

// DefaultsSwap replaces one set of NodeDefaults with another.
type DefaultsSwap struct {
	From settings.Values `cbor:"1,keyasint,omitempty"`
	To   settings.Values `cbor:"2,keyasint,omitempty"`
}

// ChangeOp is a way to change a setting, numbered as in Kafka's IncrementalAlterConfigs.
type ChangeOp int8

// The ways. Append and Subtract are for lists.
const (
	Set ChangeOp = iota
	Unset
	Append
	Subtract
)

// Change is a change to one setting.
type Change struct {
	Name  string   `cbor:"1,keyasint"`
	Op    ChangeOp `cbor:"2,keyasint,omitempty"`
	Value string   `cbor:"3,keyasint,omitempty"`
}

// Changes returns the changes that set each of values, in order of name.
func Changes(values settings.Values) []Change {
	changes := make([]Change, 0, len(values))
	for name, value := range values {
		changes = append(changes, Change{Name: name, Value: value})
	}
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Name, b.Name) })
	return changes
}

// AlterRequest changes settings, all or none.
type AlterRequest struct {
	ID      UUID     `cbor:"1,keyasint"`
	Changes []Change `cbor:"2,keyasint,omitempty"`
	// Replace unsets everything first. Only nodes on version 1 of the rules send it.
	Replace bool `cbor:"3,keyasint,omitempty"`
	// ToBuiltIn makes AlterDefaults unset among the NodeDefaults too. It needs shard.Rules2.
	ToBuiltIn bool `cbor:"4,keyasint,omitempty"`
}

// Source is where a setting's value comes from, numbered as in Kafka's DescribeConfigs.
type Source int8

// The sources, strongest first.
const (
	SourceTopic       Source = 1
	SourceLiveDefault Source = 3
	SourceNode        Source = 4
	SourceBuiltIn     Source = 5
)

// Setting is a setting with the value that is in effect.
type Setting struct {
	settings.Info
	Value  string
	Source Source
}

// Describe returns every topic setting, in order of name, for a topic with the given overrides.
func (v *View) Describe(overrides settings.Values) []Setting {
	var all []Setting
	for _, info := range settings.TopicInfos() {
		all = append(all, v.resolve(info, overrides))
	}
	return all
}

// DescribeDefaults returns every topic setting's default, and then the shared settings.
func (v *View) DescribeDefaults() []Setting {
	all := v.Describe(nil)
	for _, info := range settings.SharedInfos() {
		all = append(all, v.resolve(info, nil))
	}
	return all
}

// Given returns the settings in effect that are not built in, for a topic with the given overrides.
func (v *View) Given(overrides settings.Values) settings.Values {
	given := settings.Values{}
	for _, layer := range []settings.Values{v.NodeDefaults, v.LiveDefaults, overrides} {
		maps.Copy(given, layer)
	}
	return given
}

func (v *View) resolve(info settings.Info, overrides settings.Values) Setting {
	for _, layer := range []struct {
		values settings.Values
		source Source
	}{{overrides, SourceTopic}, {v.LiveDefaults, SourceLiveDefault}, {v.NodeDefaults, SourceNode}} {
		if value, ok := layer.values[info.Name]; ok {
			return Setting{info, value, layer.source}
		}
	}
	return Setting{info, info.Default, SourceBuiltIn}
}

// changed returns what req makes of values. lookup refuses the names that they may not hold.
func (e *edit) changed(values settings.Values, req *AlterRequest, lookup func(string) (settings.Info, error)) (settings.Values, error) {
	if err := e.checkChanges(req.Changes); err != nil {
		return nil, err
	}
	if req.Replace {
		values = nil
	}
	values = cloneMap(values)
	for _, c := range req.Changes {
		info, err := lookup(c.Name)
		switch {
		case err != nil:
			return nil, err
		case c.Op == Set:
			values[c.Name] = c.Value
		case c.Op == Unset:
			delete(values, c.Name)
		case c.Op != Append && c.Op != Subtract:
			return nil, fault.New(fault.InvalidRequest, "%d is not a way to change %s", c.Op, c.Name)
		case info.Type != settings.TypeList:
			return nil, fault.New(fault.InvalidSetting, "%s is not a list, so it can only be set or unset", c.Name)
		case c.Op == Append:
			values[c.Name] = e.resolve(info, values).Value + "," + c.Value
		default:
			drop := settings.SplitList(c.Value)
			items := settings.SplitList(e.resolve(info, values).Value)
			values[c.Name] = strings.Join(slices.DeleteFunc(items, func(item string) bool { return slices.Contains(drop, item) }), ",")
		}
	}
	return settings.CanonicalDefaults(values)
}

func alterTopic(e *edit, req *AlterRequest) error {
	old, err := e.TopicByID(req.ID)
	if err != nil {
		return err
	}
	t := *old
	if t.Overrides, err = e.changed(t.Overrides, req, settings.TopicInfo); err != nil {
		return err
	}
	if err := old.checkAlterable(t.Overrides); err != nil {
		return err
	}
	if t.Settings, err = e.parseTopic(e.NodeDefaults, e.LiveDefaults, &t); err != nil {
		return err
	}
	e.putTopic(t)
	return nil
}

func alterDefaults(e *edit, req *AlterRequest) error {
	live, err := e.changed(e.LiveDefaults, req, settings.DefaultInfo)
	if err != nil {
		return err
	}
	node := cloneMap(e.NodeDefaults)
	for _, c := range req.Changes {
		switch {
		case !req.ToBuiltIn || c.Op != Unset:
		case settings.IsShared(c.Name): // With no value stored, each node would go by its own.
			info, _ := settings.DefaultInfo(c.Name)
			node[c.Name] = info.Default
		default:
			delete(node, c.Name)
		}
	}
	return e.setDefaults(node, live)
}

// setDefaults gives every topic its new effective settings, unless one's would be invalid.
func (e *edit) setDefaults(node, live settings.Values) error {
	if _, err := settings.ParseUnder(node, live, nil); err != nil {
		return err
	}
	var affected []Topic
	for _, old := range e.SortedTopics() {
		t := *old
		var err error
		if t.Settings, err = e.parseTopic(node, live, &t); err != nil {
			return fmt.Errorf("the new defaults do not suit topic %q: %w", t.Name, err)
		}
		if !reflect.DeepEqual(t.Settings, old.Settings) {
			affected = append(affected, t)
		}
	}
	e.NodeDefaults, e.LiveDefaults = node, live
	for _, t := range affected {
		e.putTopic(t)
	}
	return nil
}
