package meta

import (
	"cmp"
	"iter"
	"maps"

	"github.com/tidwall/btree"

	"github.com/oncelog/oncelog/internal/shard"
)

// Table maps keys to values, in order of key. It is a copy-on-write B-tree, so a clone shares
// all that it does not change. It is stored as a plain map. The zero Table is empty.
type Table[K cmp.Ordered, V any] struct{ tree btree.Map[K, V] }

// Get returns a key's value, or the zero value.
func (t *Table[K, V]) Get(key K) V {
	value, _ := t.tree.Get(key)
	return value
}

// Len returns the number of keys.
func (t *Table[K, V]) Len() int { return t.tree.Len() }

// All yields the keys and values, in order of key.
func (t *Table[K, V]) All() iter.Seq2[K, V] { return t.tree.Scan }

// Keys returns the keys in order.
func (t *Table[K, V]) Keys() []K { return t.tree.Keys() }

func (t *Table[K, V]) values() []V { return t.tree.Values() }

// first returns the value of the lowest key that is at least from, or the zero value.
func (t *Table[K, V]) first(from K) (value V) {
	t.tree.Ascend(from, func(_ K, v V) bool {
		value = v
		return false
	})
	return value
}

// clone returns a Table that may be changed. t must never change again.
func (t *Table[K, V]) clone() Table[K, V] {
	tree := t.tree // Copy writes to its receiver, and others may be reading t.
	return Table[K, V]{*tree.Copy()}
}

func (t *Table[K, V]) set(key K, value V) { t.tree.Set(key, value) }

func (t *Table[K, V]) delete(key K) { t.tree.Delete(key) }

// MarshalCBOR implements cbor.Marshaler.
func (t *Table[K, V]) MarshalCBOR() ([]byte, error) { return shard.Marshal(maps.Collect(t.All())) }

// UnmarshalCBOR implements cbor.Unmarshaler.
func (t *Table[K, V]) UnmarshalCBOR(data []byte) error {
	var all map[K]V
	err := shard.Unmarshal(data, &all)
	for key, value := range all {
		t.set(key, value)
	}
	return err
}
