package quota

import (
	"slices"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// EntitiesMax is how many entities may have quotas.
const EntitiesMax = 20_000

// Quota is what is set for one entity.
type Quota struct {
	Entity Entity `cbor:"1,keyasint"`
	Rates  Rates  `cbor:"2,keyasint"`
}

// Table lists the entities that have a quota, in order of user and then client ID.
type Table []Quota

// With returns the table after changes, all or none. It leaves t as it is.
func (t Table) With(changes []Change) (Table, error) {
	changed := make(map[Entity]Rates, len(changes))
	for _, c := range changes {
		if err := c.Check(); err != nil {
			return nil, err
		}
		rates, again := changed[c.Entity]
		if !again {
			rates = t.Of(c.Entity)
		}
		for kind, value := range c.Values {
			rates[kind] = value
		}
		changed[c.Entity] = rates
	}
	var next Table
	for _, q := range t {
		if _, replaced := changed[q.Entity]; !replaced {
			next = append(next, q)
		}
	}
	for entity, rates := range changed {
		if rates != (Rates{}) {
			next = append(next, Quota{entity, rates})
		}
	}
	if len(next) > EntitiesMax {
		return nil, fault.New(fault.LimitReached, "%d users and client IDs would have quotas, over the limit of %d; a default takes only one", len(next), EntitiesMax)
	}
	slices.SortFunc(next, func(a, b Quota) int { return a.Entity.compare(b.Entity) })
	return next, nil
}

// Of returns what is set for exactly e.
func (t Table) Of(e Entity) Rates {
	if i, found := slices.BinarySearchFunc(t, e, func(q Quota, e Entity) int { return q.Entity.compare(e) }); found {
		return t[i].Rates
	}
	return Rates{}
}

// limit is the quota of one kind that applies to a client.
type limit struct {
	rate float64 // zero for none
	// These say who shares it: the clients with this one's user, client ID, or both.
	byUser, byClient bool
	// anyClient says that it is the default for client IDs, of which a client can make up any number.
	anyClient bool
	// userRate, unless zero, is shared by all of the user's client IDs under that default.
	userRate float64
}

// resolve finds each kind of quota by itself, in Kafka's order of precedence.
func (t Table) resolve(user, clientID string) (limits [Kinds]limit) {
	for _, u := range [...]Name{{Text: user}, {Default: true}, {}} {
		var named Rates
		if clientID != "" {
			named = t.Of(Entity{u, Name{Text: clientID}})
		}
		each, whole := t.Of(Entity{u, Name{Default: true}}), t.Of(Entity{User: u})
		for kind := range Kinds {
			switch l := &limits[kind]; {
			case l.rate != 0:
			case named[kind] != 0:
				*l = limit{rate: named[kind], byUser: !u.Absent(), byClient: true}
			case each[kind] != 0:
				*l = limit{rate: each[kind], byUser: !u.Absent(), byClient: true, anyClient: true}
				if whole[kind] != 0 {
					// Kafka ignores the user's quota here, so each new client ID adds to its rate.
					// Taking the larger leaves a lone client the rate that Kafka gives it.
					l.userRate = max(whole[kind], each[kind])
				}
			case whole[kind] != 0:
				*l = limit{rate: whole[kind], byUser: true}
			}
		}
	}
	return limits
}
