package meta

import (
	"cmp"
	"iter"
	"maps"
	"slices"
)

// Table maps keys to values, in order of key.
type Table[K cmp.Ordered, V any] map[K]V

// Get returns a key's value, or the zero value.
func (t Table[K, V]) Get(key K) V { return t[key] }

// Len returns the number of keys.
func (t Table[K, V]) Len() int { return len(t) }

// All yields the keys and values, in order of key.
func (t Table[K, V]) All() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for _, key := range t.Keys() {
			if !yield(key, t[key]) {
				return
			}
		}
	}
}

// Keys returns the keys in order.
func (t Table[K, V]) Keys() []K { return slices.Sorted(maps.Keys(t)) }

func (t Table[K, V]) values() []V { return sorted(t) }

// first returns the value of the lowest key that is at least from, or the zero value.
func (t Table[K, V]) first(from K) (value V) {
	for key, v := range t.All() {
		if key >= from {
			return v
		}
	}
	return value
}

func (t Table[K, V]) clone() Table[K, V] { return cloneMap(t) }

func (t Table[K, V]) set(key K, value V) { t[key] = value }

func (t Table[K, V]) delete(key K) { delete(t, key) }
