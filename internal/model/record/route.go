package record

import "encoding/binary"

// PartitionOf returns the partition that Kafka's Java producer gives a key.
func PartitionOf(key []byte, partitions int32) int32 {
	return int32(murmur2(key)&0x7fffffff) % partitions
}

// Route returns the partition for a record: by its key, or else by its ID.
// A record with neither may go anywhere, and ok is false.
func (r *Record) Route(partitions int32) (partition int32, ok bool) {
	switch {
	case r.Key != nil:
		return PartitionOf(r.Key, partitions), true
	case r.ID != "":
		return PartitionOf([]byte(r.ID), partitions), true
	}
	return 0, false
}

// murmur2 is the 32-bit MurmurHash2 with Kafka's seed.
func murmur2(data []byte) uint32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		k := binary.LittleEndian.Uint32(data) * mix
		h = h*mix ^ (k^k>>24)*mix
	}
	if len(data) > 0 {
		var tail [4]byte
		copy(tail[:], data)
		h = (h ^ binary.LittleEndian.Uint32(tail[:])) * mix
	}
	h = (h ^ h>>13) * mix
	return h ^ h>>15
}
