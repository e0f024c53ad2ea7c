package flow

import "weft/internal/wire"

// sequences counts the sends, or the receives, of each tag. The zero value has counted none.
type sequences struct {
	// current is the next key of the tag used last. Most comms use no other.
	current wire.Key
	others  map[int32]uint32
	used    bool
}

func (s *sequences) next(tag int32) wire.Key {
	if tag != s.current.Tag && s.used {
		if s.others == nil {
			s.others = map[int32]uint32{}
		}
		s.others[s.current.Tag] = s.current.Seq
		s.current.Seq = s.others[tag]
	}
	key := wire.Key{Tag: tag, Seq: s.current.Seq}
	s.current, s.used = wire.Key{Tag: tag, Seq: key.Seq + 1}, true
	return key
}

// peek returns what next would.
func (s *sequences) peek(tag int32) wire.Key {
	if tag == s.current.Tag {
		return s.current
	}
	return wire.Key{Tag: tag, Seq: s.others[tag]}
}

// issued reports whether next has returned key.
func (s *sequences) issued(key wire.Key) bool { return wire.Before(key.Seq, s.peek(key.Tag).Seq) }

func (s *sequences) hasSeveralTags() bool { return len(s.others) > 0 }
