"""Word lists, without case and accents, and the language that a text's function words show it to be in."""

from collections.abc import Set


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ENGLISH = _words(
    """a an the this that these those some any each all such other another
    i me my we our you your he him his she her it its they them their there here
    am is are was were be been being do does did has have had having can cannot could would should shall will must
    and or but nor not no if so than then because while also too very just please
    about as at by for from in into of on onto to with
    how what when where which who whom whose why"""
)
# Forms that the stemmer cannot trace, each after its plain form. Those with a second meaning, as "left", are not here.
_IRREGULAR = """become:became begin:began:begun break:broke:broken bring:brought build:built buy:bought catch:caught
    choose:chose:chosen come:came draw:drew:drawn drink:drank drive:drove:driven eat:ate:eaten feed:fed feel:felt
    fight:fought find:found fly:flew:flown forget:forgot:forgotten freeze:froze:frozen get:got:gotten give:gave:given
    go:went:gone:goes grow:grew:grown hear:heard hide:hid:hidden hold:held keep:kept know:knew:known lend:lent lose:lost
    make:made mean:meant meet:met pay:paid ride:rode:ridden run:ran say:said see:saw:seen sell:sold send:sent
    show:shown sing:sang:sung sleep:slept speak:spoke:spoken spend:spent stand:stood steal:stole:stolen swim:swam
    take:took:taken teach:taught tell:told think:thought throw:threw:thrown understand:understood wake:woke
    wear:wore:worn win:won withdraw:withdrew:withdrawn write:wrote:written
    child:children foot:feet man:men mouse:mice tooth:teeth wife:wives woman:women"""
PLAIN_FORMS = {form: forms.split(":")[0] for forms in _IRREGULAR.split() for form in forms.split(":")[1:]}
# Its script tells it from the others, word by word.
RUSSIAN = _words(
    """и а но или если что чтобы как когда где куда кто почему зачем какои какая какое какие сколько не ни нет да же ли
    бы в во на с со к ко у о об от до из за по для при про без я ты он она оно мы вы они меня мне тебя тебе его ему ее
    еи нас нам вас вам их им мои моя мое твои наш ваш свои это этот эта эти тот та то те так там тут здесь все весь
    был была было были быть есть будет уже еще очень тоже также только пожалуиста"""
)
# By the name of each language's stemmer.
OTHERS = {
    "german": _words(
        """der die das den dem des ein eine einen einem einer eines kein keine dieser diese dieses ich du er sie es wir
        ihr mich mir dich dir sich uns ihn ihm ihnen man mein meine dein sein seine ihre unser unsere bin ist sind war
        waren wird werden wurde wurden hat habe haben hatte kann konnen soll muss will und oder aber nicht wenn dass
        weil als auch noch nur schon sehr so also bitte ab am an auf aus bei bis durch fur im in mit nach ohne uber um
        vom von vor zu zum zur wie was wann wo wer warum welche welcher welches"""
    ),
    "spanish": _words(
        """el la los las un una unos unas lo al del este esta estos estas ese esa eso esto yo tu ella ellos nosotros
        usted me te se nos le les mi mis su sus nuestro es son soy era fue ser estan hay ha han he tiene y e o pero ni
        no si que porque como cuando donde quien cual cuanto muy mas ya tambien a con de desde en entre hasta para por
        sin sobre"""
    ),
    "french": _words(
        """le la les l un une des du de d au aux ce cet cette ces je j tu il elle on nous vous ils elles me te se lui
        leur leurs mon ma mes ton ta tes son sa ses notre votre est sont suis etait etre a ai ont avez avons avoir et
        ou mais ne pas si que qu qui quoi quel quelle quels quelles quand comment pourquoi car donc tres plus aussi
        avec chez dans en entre par pour sans sous sur y"""
    ),
    "portuguese": _words(
        """o a os as um uma uns umas ao aos do da dos das no na nos nas pelo pela este esta esse essa isso isto eu tu
        ele ela eles elas voce me te se lhe meu minha seu sua nosso e sao era foi ser estao ha tem ou mas nem nao que
        porque como quando onde quem qual quanto muito mais ja tambem com de desde em entre ate para por sem sobre"""
    ),
    "italian": _words(
        """il lo la i gli le l un uno una del dello della dell dei degli delle al alla ai alle dal dalla nel nella nei
        sul sulla questo questa quello quella io tu lui lei noi voi loro mi ti si ci ne mio mia suo sua nostro e sono
        era essere ho ha hanno ed o ma non se che perche come quando dove chi quale quanto molto piu gia anche a con
        da di fra in per senza su tra"""
    ),
    "dutch": _words(
        """de het een deze dit die dat geen ik je jij u hij zij ze we wij me mij hem haar ons onze hun mijn uw zich er
        is zijn ben was waren wordt worden werd heb heeft hebben had kan kunnen moet zal en of maar niet als omdat dan
        ook nog al zeer aan bij door in met naar om op over te tot uit van voor zonder hoe wat wanneer waar wie waarom
        welke"""
    ),
}
# In English these are content words, names or abbreviations, so alone they are no sign of another language.
ALSO_ENGLISH = _words(
    """die war son man bin hat den mit um im ab ins hay sin con era ya ha mi si el la las los al un
    ton ma ta car plus comment pour par sans ai ce sa se os dos com em ate sao ali come dove chi per non ed dal ci io
    fra ben dan door met over van tot hoe hem wat op om er d e j l o u y"""
)
_SIGNS = frozenset().union(*OTHERS.values()) - ENGLISH
_OWN_LETTERS = {"german": "äöü", "spanish": "ñ¿", "french": "èêàçœ", "portuguese": "ãõç", "italian": "ìòàù"}


def languages_of(words: Set[str], text: str) -> tuple[tuple[str, ...], frozenset[str]]:
    """Those of `OTHERS` that a text with these words may be in, and the function words to drop for that reason."""
    english, signs = len(words & ENGLISH), words & _SIGNS
    sure = len(signs - ALSO_ENGLISH)
    if sure or len(signs) > 2:
        counts = {name: len(words & known) for name, known in OTHERS.items()}
        if (most := max(counts.values())) > english:
            names = tuple(name for name, count in counts.items() if count == most)
            dropped = frozenset(word for word in signs if any(word in OTHERS[name] for name in names))
            return names, dropped if sure and len(signs) > 2 else dropped - ALSO_ENGLISH
    if english or text.isascii():
        return (), frozenset()
    return tuple(name for name, own in _OWN_LETTERS.items() if any(letter in text for letter in own)), frozenset()
