package quota

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/oncelog/oncelog/internal/base/fault"
)

var (
	alice, app = Name{Text: "alice"}, Name{Text: "app"}
	each, none = Name{Default: true}, Name{}
)

func set(t *testing.T, table Table, user, client Name, kind Kind, value float64) Table {
	t.Helper()
	table, err := table.With([]Change{{Entity{user, client}, map[Kind]float64{kind: value}}})
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestPrecedenceIsKafkas(t *testing.T) {
	order := []Entity{{alice, app}, {alice, each}, {alice, none}, {each, app}, {each, each}, {each, none}, {none, app}, {none, each}}
	table := set(t, nil, none, each, Fetch, 99)
	for i, e := range order {
		table = set(t, table, e.User, e.Client, Produce, float64(i+1))
	}
	for i, e := range order {
		c := new(Limiter).Client(table, "alice", "app")
		if c.Rate(Produce) != float64(i+1) || c.Rate(Fetch) != 99 || c.Rate(Request) != 0 {
			t.Errorf("with %+v first, the limits are %+v", e, c.limits)
		}
		table = set(t, table, e.User, e.Client, Produce, 0)
	}
	if table = set(t, table, none, each, Fetch, 0); table != nil {
		t.Errorf("entities with no quota are kept: %v", table)
	}
}

func TestABadChangeChangesNothing(t *testing.T) {
	table := set(t, nil, alice, none, Produce, 5)
	before, good := slices.Clone(table), Change{Entity{User: alice}, map[Kind]float64{Produce: 6}}
	for _, bad := range []Change{
		{Entity{}, good.Values},
		{Entity{User: Name{"a", true}}, good.Values},
		{Entity{Client: Name{Text: "\xff"}}, good.Values},
		{Entity{Client: Name{Text: strings.Repeat("x", NameBytesMax+1)}}, good.Values},
		{good.Entity, map[Kind]float64{Kinds: 1}},
		{good.Entity, map[Kind]float64{Fetch: 0.5}},
		{good.Entity, map[Kind]float64{Request: -1}},
		{good.Entity, map[Kind]float64{Request: math.NaN()}},
		{good.Entity, map[Kind]float64{Request: math.Inf(1)}},
	} {
		if _, err := table.With([]Change{good, bad}); !errors.Is(err, fault.InvalidRequest) || !slices.Equal(table, before) {
			t.Errorf("%.80v: got %v and %v", bad, err, table)
		}
	}
	var many []Change
	for i := range EntitiesMax {
		many = append(many, Change{Entity{Client: Name{Text: strconv.Itoa(i)}}, good.Values})
	}
	if _, err := table.With(many); !errors.Is(err, fault.LimitReached) {
		t.Errorf("one entity too many: %v", err)
	}
}
