package partition

// Restored returns a backup's partition as a restore must start with it: with so many offsets
// left unused, since the lost history may have given them out.
func Restored(state []byte, unused int64) ([]byte, error) {
	s, err := decodeSaved(state)
	if err != nil {
		return nil, err
	}
	s.State.Ends.Next += unused
	s.State.DenseFrom = s.State.Ends.Next
	return s.encode()
}
