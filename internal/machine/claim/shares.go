package claim

import (
	"errors"
	"slices"

	"github.com/oncelog/oncelog/internal/shard"
	"github.com/oncelog/oncelog/internal/storage/idstore"
)

// IDs are the IDs of one append. The contents of its slices are read only until Enqueue returns.
type IDs struct {
	// Homes is nil if the topic needs no claims.
	Homes *Homes
	// Version is that of the partition's settings that they were found by.
	Version uint64
	Txn     Txn
	Prints  idstore.Prints
	// For each ID, Records has the index of its record, and Home the number of its home. Routed has the
	// partition that murmur2 gave it, but only where there are more than StraysAskedMax with strays.
	Records []int32
	Home    []uint8
	Routed  []int32
}

// share is the IDs of one append that go to one target, and the attempt's answer.
type share struct {
	target
	prints  idstore.Prints
	records []int32

	ticket Ticket // zero unless IDs are held
	seen   []int32
}

// without returns the share without some records, whose indexes rise.
func (s share) without(records []int32) share {
	if len(records) == 0 {
		return s
	}
	rest := share{target: s.target}
	for i, record := range s.records {
		if _, found := slices.BinarySearch(records, record); !found {
			rest.prints.AppendID(s.prints, i)
			rest.records = append(rest.records, record)
		}
	}
	return rest
}

// split is an append's IDs, divided among the partitions that may have them as strays, and among their homes.
type split struct{ looks, claims []share }

func (t *topic) split(spec shard.Spec, ids *IDs) (split, error) {
	if ids.Homes == nil || ids.Prints.Len() == 0 {
		return split{}, nil
	}
	claims := byHome(ids)
	if ids.Homes.Strays == 0 {
		return split{claims: claims}, nil
	}
	partitions, err := t.straysOf(spec.Name, ids.Homes)
	if err != nil || partitions == nil {
		return split{claims: claims}, err
	}
	var shares []share
	lookAt := func(index int) *share {
		shares = append(shares, share{target: target{partitions[index], true}})
		return &shares[len(shares)-1]
	}
	prints, records := ids.Prints, slices.Clone(ids.Records)
	prints.Data = slices.Clone(prints.Data)
	for index, id := range partitions {
		if id != 0 && (ids.Homes.Strays <= StraysAskedMax || id == spec.ID) {
			s := lookAt(index)
			s.prints, s.records = prints, records
		}
	}
	places := map[int32]int{}
	for i, index := range ids.Routed {
		if id := partitions[index]; id == 0 || id == spec.ID {
			continue
		}
		if _, ok := places[index]; !ok {
			places[index] = len(shares)
			lookAt(int(index))
		}
		s := &shares[places[index]]
		s.prints.AppendID(ids.Prints, i)
		s.records = append(s.records, ids.Records[i])
	}
	return split{shares, claims}, nil
}

// byHome sorts the IDs by home into one buffer.
func byHome(ids *IDs) []share {
	var counts, next [HomesMax]int
	for _, home := range ids.Home {
		counts[home]++
	}
	size := ids.Prints.Width * idstore.FingerprintBytes
	data, records := make([]byte, len(ids.Prints.Data)), make([]int32, len(ids.Records))
	shares, from := make([]share, 0, min(len(ids.Homes.Shards), len(ids.Home))), 0
	for home, id := range ids.Homes.Shards {
		to := from + counts[home]
		if to > from {
			prints := ids.Prints
			prints.Data = data[from*size : to*size]
			shares = append(shares, share{target: target{shard: id}, prints: prints, records: records[from:to]})
		}
		next[home], from = from, to
	}
	for i, home := range ids.Home {
		at := next[home]
		next[home]++
		copy(data[at*size:(at+1)*size], ids.Prints.Data[i*size:])
		records[at] = ids.Records[i]
	}
	return shares
}

// strays is which of a topic's partitions may still have strays.
type strays struct {
	since uint64
	// partitions has zero for each that has none, and is nil once all do. It is replaced, never changed.
	partitions []shard.ID
}

func (t *topic) straysOf(name string, homes *Homes) ([]shard.ID, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.strays.since != homes.Since {
		all := t.c.opts.Partitions(name)
		if len(all) < int(homes.Strays) || all[0] != t.first {
			return nil, errors.New("this node's copy of the metadata is behind")
		}
		t.strays = strays{homes.Since, all[:homes.Strays]}
	}
	return t.strays.partitions, nil
}

func (s *strays) drop(id shard.ID, since uint64) {
	i := slices.Index(s.partitions, id)
	if i < 0 || s.since != since {
		return
	}
	s.partitions = slices.Clone(s.partitions)
	if s.partitions[i] = 0; slices.Max(s.partitions) == 0 {
		s.partitions = nil
	}
}
