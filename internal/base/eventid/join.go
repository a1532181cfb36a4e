package eventid

import "bytes"

// Join appends to dst the ID that some parts make. One part is the ID itself. Several are written
// as ["a","b"], with a backslash before each quote and backslash, and every other byte as it is.
func Join(dst []byte, parts ...[]byte) []byte {
	if len(parts) == 1 {
		return append(dst, parts[0]...)
	}
	before := byte('[')
	for _, part := range parts {
		dst, before = append(dst, before, '"'), ','
		for _, c := range part {
			if c == '"' || c == '\\' {
				dst = append(dst, '\\')
			}
			dst = append(dst, c)
		}
		dst = append(dst, '"')
	}
	if len(parts) == 0 {
		return dst
	}
	return append(dst, ']')
}

// Split returns the count parts that Join makes id from, or nil if there are none such.
func Split(id []byte, count int) [][]byte {
	if count == 1 {
		return [][]byte{id}
	}
	var parts [][]byte
	quoted := false
	for i := 0; i < len(id) && len(parts) <= count; i++ {
		switch {
		case id[i] == '"':
			if quoted = !quoted; quoted {
				parts = append(parts, []byte{})
			}
		case quoted:
			if id[i] == '\\' && i+1 < len(id) {
				i++
			}
			parts[len(parts)-1] = append(parts[len(parts)-1], id[i])
		}
	}
	if len(parts) != count || !bytes.Equal(Join(nil, parts...), id) {
		return nil
	}
	return parts
}

// JoinStrings is Join for strings.
func JoinStrings(parts []string) string {
	raw := make([][]byte, len(parts))
	for i, part := range parts {
		raw[i] = []byte(part)
	}
	return string(Join(nil, raw...))
}
