package partition

import (
	"container/list"
	"iter"

	"github.com/oncelog/oncelog/internal/shard"
)

// recent is a map that remembers the order of use, so that every replica forgets the
// same entries. Its zero value is empty and owns no memory.
type recent[K comparable, V any] struct {
	byKey map[K]*list.Element
	order list.List // of *used[K, V], the least recently used first
}

type used[K comparable, V any] struct {
	Key   K          `cbor:"1,keyasint"`
	At    shard.Time `cbor:"2,keyasint"`
	Value V          `cbor:"3,keyasint"`
}

func (r *recent[K, V]) len() int { return len(r.byKey) }

// get returns the value for key, or nil. It does not count as a use.
func (r *recent[K, V]) get(key K) *V {
	if element := r.byKey[key]; element != nil {
		return &element.Value.(*used[K, V]).Value
	}
	return nil
}

// use returns the value for key, which starts as fresh if there was none.
func (r *recent[K, V]) use(key K, now shard.Time, fresh V) *V {
	element := r.byKey[key]
	if element == nil {
		if r.byKey == nil {
			r.byKey = map[K]*list.Element{}
		}
		element = r.order.PushBack(&used[K, V]{Key: key, Value: fresh})
		r.byKey[key] = element
	}
	r.order.MoveToBack(element)
	entry := element.Value.(*used[K, V])
	entry.At = now
	return &entry.Value
}

// due reports whether expire has anything to do.
func (r *recent[K, V]) due(before shard.Time, limit int) bool {
	oldest := r.order.Front()
	return oldest != nil && (r.len() > limit || oldest.Value.(*used[K, V]).At < before)
}

// expire forgets what was last used before a time, and the oldest past limit. A key that
// is pinned counts as used now instead, and each is looked at once at most.
func (r *recent[K, V]) expire(before, now shard.Time, limit int, pinned func(K) bool) {
	for left := r.len(); left > 0 && r.due(before, limit); left-- {
		oldest := r.order.Front()
		entry := oldest.Value.(*used[K, V])
		if pinned != nil && pinned(entry.Key) {
			r.use(entry.Key, now, entry.Value)
			continue
		}
		r.order.Remove(oldest)
		delete(r.byKey, entry.Key)
	}
}

// all yields copies of the entries, the least recently used first.
func (r *recent[K, V]) all() iter.Seq[used[K, V]] {
	return func(yield func(used[K, V]) bool) {
		for element := r.order.Front(); element != nil; element = element.Next() {
			if !yield(*element.Value.(*used[K, V])) {
				return
			}
		}
	}
}

// load replaces the contents with what all yielded.
func (r *recent[K, V]) load(entries []used[K, V]) {
	r.byKey = nil
	r.order.Init()
	for _, entry := range entries {
		r.use(entry.Key, entry.At, entry.Value)
	}
}
