"""Closed lists of English words: what is never replaced, and what never replaces."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


QUESTION_WORDS = _words("who whom whose what which when where why how")
NEGATIONS = _words("not no never none nobody nothing nowhere neither nor cannot without except")
NUMBERS = _words("""
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion trillion
    dozen half twice first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
""")
MODALS = _words("can could may might must shall should will would cannot ca wo 'll 'd")
DO = _words("do does did")
BE = _words("be am is are was were been being 're 'm")
HAVE = _words("have has had having 've")
SUBJECTS = _words("i you he she it we they who")
DETERMINERS = _words("a an the my your his its our their whose every each another")
PARTICLES = _words("up down out off away back over around round along apart aside forward together through")
PREPOSITIONS = _words("""
    about above across after against among as at before behind between by during for from in into like near of on onto
    since than to toward towards under until upon with within
""")

FUNCTION_WORDS = (
    QUESTION_WORDS | NEGATIONS | NUMBERS | MODALS | DO | BE | HAVE | SUBJECTS | DETERMINERS | PARTICLES | PREPOSITIONS
) | _words("""
    me him her us them this that these those there here and or but if because while though although so then such some
    any all both either other others own same many much more most few fewer less least little several enough very too
    also just only even still yet ever again already once now ago else well far long last next according following
    something anything everything someone anyone everyone somebody anybody everybody please rather quite however
    today tomorrow yesterday tonight done doing non ones
""")

# Their meaning comes from the words around them, so no synonym fits in general.
LIGHT_WORDS = _words("""
    get give go come make take put set let keep hold turn run bring leave look mean play pass call work break
    fall stand move carry draw catch pay lose feel know think say tell find like thing time
""")

# A neighbour of a unit, a relative or a colour is another unit, relative or colour.
EXACT_WORDS = _words("""
    year month week day hour minute night morning afternoon evening century decade spring summer autumn winter
    pound dollar cent mile meter metre foot inch degree percent black white red green blue yellow brown gray grey
    north south east west left right brother sister son daughter husband wife uncle aunt king queen
""")

# WordNet's usage labels miss these: coarse, insulting or dated in the sense that a reader thinks of first.
UNFIT_WORDS = _words("""
    ass arse bitch bastard cock crap cunt dick fuck piss prick pussy screw shit slut tit whore bang bum butt booty
    gay queer fag faggot dyke negro coon spade retard retarded cripple crippled idiot moron imbecile dumb lame
    intercourse erection ejaculate sex sexual rape molest chick broad dame wench maid maiden miss missy lass lad
    fille gal babe chap fella feller lief nigh ere oft anon yon betwixt thence whence hither albeit
""")
